"""An ML backend for Label Studio, which tracks boxes on video."""
