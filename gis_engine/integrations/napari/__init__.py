"""A napari plugin. `napari.yaml` is its manifest."""
