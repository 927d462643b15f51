name: gis-engine
display_name: gis-engine
categories: [Annotation, Segmentation]
contributions:
  commands:
    - id: gis-engine.track
      title: Track objects
      python_name: gis_engine.integrations.napari.widget:TrackWidget
  widgets:
    - command: gis-engine.track
      display_name: Track objects
