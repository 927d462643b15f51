"""The engine behind the names that code written for Meta's SAM 2 imports."""

from gis_engine.integrations.sam2.predictor import SAM2VideoPredictor, build_sam2_video_predictor

__all__ = ["SAM2VideoPredictor", "build_sam2_video_predictor"]
