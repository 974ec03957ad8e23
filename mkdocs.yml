site_name: slicewise
site_description: Fast sliced optimal transport, as a torch library and as a service
use_directory_urls: false # so that the site also opens from the file system

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Compare distributions:
      - Compute distances: distances.md
      - Choose a space: spaces.md
      - Test samples and compute features: statistics.md
      - Monitor drift: drift.md
      - Train with a loss: training.md
      - Handle outliers and unequal masses: unbalanced.md
      - Migrate from POT: pot.md
  - Move, average and learn:
      - Run gradient flows: flows.md
      - Compute transport plans: plans.md
      - Compute barycenters: barycenters.md
      - Compare a cohort: cohorts.md
      - Search and classify: search.md
      - Analyze and match shapes: shapes.md
      - Train models: learning.md
  - Use the service:
      - Use the command line: cli.md
      - Use the Python client: client.md
      - Use the console and plots: console.md
      - Load files: files.md
      - Call the REST API: operations.md
      - Call the gRPC API: grpc.md
      - Follow jobs: jobs.md
  - Operate:
      - Run the service: running.md
      - Deploy and monitor: deployment.md
      - Use a GPU: gpu.md
      - Control compilation and threads: runtime.md
  - Reference:
      - Library API: reference/library.md
      - scikit-learn API: reference/estimators.md
      - Client API: reference/client.md
      - Glossary: glossary.md
      - Limits: limits.md
      - Accuracy: accuracy.md
      - Benchmarks: benchmarks.md
      - Results on the thesis's data: thesis.md
      - Architecture: architecture.md

theme:
  font: false # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [services, api]
          options:
            docstring_section_style: list
            docstring_style: google
            filters: ["!^_"]
            force_inspection: true # shared options are added to docstrings at import
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_source: false
