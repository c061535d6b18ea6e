# What the rules run in under `--sdm conda`. The workflow brings pacsmooth itself.
# Conda picks torch's CPU build on a machine without a GPU, such as a login node: see docs/cluster.md.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - charset-normalizer=3.4
  - filelock=4.2
  - ipykernel=7.4
  - jupyter_client=8.10
  - matplotlib-base=3.11
  - mlxtend=0.24
  - nbconvert-core=7.17
  - nbformat=5.11
  - numpy=2.5
  - pandas=3.0
  - papermill=2.7
  - pillow=12.3
  - pydantic=2.14
  - pylatexenc=2.10
  - pytorch=2.13
  - pyyaml=6.0
  - requests=2.32
  - rich=14.1
  - safetensors=0.8
  - scipy=1.18
  - seaborn-base=0.13.2
  - tabulate=0.9
  - tenacity=9.1
  - torchvision=0.28
  - traitlets=5.16
  - urllib3=2.5
  # conda-forge's builds of these need another libprotobuf than its torch does.
  - pip
  - pip:
      - ml-dtypes==0.6.0
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - onnxscript==0.7.2
      - protobuf==7.37.1
