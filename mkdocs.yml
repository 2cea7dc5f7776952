site_name: pc3d
site_description: Turn a forest point cloud into a table of trees
use_directory_urls: false  # so that the site also works when it is opened from disk
hooks: [docs/theme/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # web fonts would come from another host
  icon: {logo: material/forest}
  palette: {primary: teal, accent: teal}
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [theme/extra.css]
extra:
  generator: false
  # The offline plugin would otherwise load a script of this name from another host.
  polyfills: [theme/iframe-worker.js]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/theme/signatures.py]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - start.md
  - lidr.md
  - Point clouds: [segment.md, inputs.md, surveys.md, methods.md, plots.md, compare.md, report.md]
  - Imagery: [imagery.md, species.md, map.md, inspect.md]
  - Your own forest: [evaluate.md, train.md]
  - Reference:
      - reference.md
      - glossary.md
      - measurements.md
      - Built-in models: [models/segmenter/README.md, models/health/README.md, models/crowns/README.md, models/terrain/README.md]
      - CHANGELOG.md
  - Programming: [python.md, api.md, architecture.md, extend.md]
