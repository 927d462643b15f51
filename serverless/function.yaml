# The interactor for CVAT Community 2.60 or later. docs/cvat.md has the commands that deploy it.
metadata:
  name: gis-engine-interactor
  namespace: cvat
  annotations:
    name: gis-engine
    type: interactor
    version: "2"
    spec: "[]"
    min_pos_points: "0"
    min_neg_points: "0"
    startswith_box_optional: "true"
    help_message: Click on the object or draw its box, then click on whatever should be left out.

spec:
  description: A mask from clicks or a box
  runtime: python:3.11
  handler: main:handler
  eventTimeout: 60s
  env:
    - name: GIS_QUALITY
      value: balanced

  build:
    image: gis-engine-interactor
    baseImage: python:3.11
    directives:
      preCopy:
        # PyPI's torch brings several gigabytes of CUDA libraries. For a GPU, delete preCopy and this step.
        - kind: RUN
          value: pip install --no-cache-dir torch --index-url https://download.pytorch.org/whl/cpu
      postCopy:
        - kind: ENV
          value: HF_HOME=/opt/weights
        - kind: RUN
          value: pip install --no-cache-dir /opt/nuclio/source.tar.gz
        # The weights go into the image, so that the function needs no network.
        - kind: RUN
          value: python -c "from gis_engine import Engine; Engine()"

  triggers:
    http:
      kind: http
      # Each worker would hold an engine, and its own recent frames.
      numWorkers: 1
      workerAvailabilityTimeoutMilliseconds: 30000
      attributes:
        maxRequestBodySize: 67108864

  platform:
    attributes:
      mountMode: volume
      restartPolicy:
        name: always
