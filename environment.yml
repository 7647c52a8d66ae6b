name: pymc-epgig
channels:
  - conda-forge
dependencies:
  - python>=3.12,<3.14
  - pip
  - pip:
      - -e .
