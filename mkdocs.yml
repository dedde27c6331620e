# The manual as a site. `make docs` builds it. Its pages load nothing from the network.
site_name: kbackup
site_description: Back up Kubernetes objects through the API, and restore them so that they work.
site_dir: build/site
strict: true

theme:
  name: material
  font: false
  icon:
    logo: material/backup-restore
  features:
    - navigation.footer
    - navigation.top
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to the dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to the light theme}
extra_css: [_site/manual.css]
extra_javascript: [_site/search.js]
exclude_docs: |
  _site/*.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [docs/_site/hooks.py]
plugins:
  # Splitting at dots and brackets lets "Plan.apply()" be found by its parts.
  - search: {separator: '[\s\-.,:;=()\[\]"`/]+'}
  - autorefs: {link_titles: false}
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/_site/signatures.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            show_if_no_docstring: true
            inherited_members: true
            members_order: source
            filters: ["!^_", "!^model_"]
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            unwrap_annotated: true
            line_length: 88
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}

nav:
  - Home: index.md
  - Something was just deleted: emergency.md
  - Start:
      - start/install.md
      - start/first-backup.md
      - start/terms.md
      - start/command-line.md
      - start/connecting.md
  - Back up:
      - backup/selecting.md
      - backup/stores.md
      - backup/keys.md
      - backup/volumes.md
      - backup/databases.md
      - backup/schedules.md
      - backup/retention.md
      - backup/alerts.md
      - backup/continuous.md
  - Recover:
      - recover/one-object.md
      - recover/bad-change.md
      - recover/namespace.md
      - recover/volume-data.md
      - recover/lost-cluster.md
      - recover/migration.md
      - recover/attacked-store.md
      - recover/no-backup.md
      - recover/etcd-snapshot.md
      - recover/clones.md
      - recover/undo.md
      - recover/drills.md
  - Python and notebooks:
      - python/automation.md
      - python/notebooks.md
  - Troubleshooting: troubleshooting.md
  - Reference:
      - Commands and Python:
          - reference/commands.md
          - reference/api.md
          - reference/python.md
          - reference/exit-status.md
          - reference/json.md
          - reference/environment.md
      - Backing up:
          - reference/selection.md
          - reference/stores.md
          - reference/keys.md
          - reference/security.md
          - reference/volumes.md
          - reference/dumps.md
          - reference/schedules.md
          - reference/retention.md
          - reference/continuous.md
      - Recovering:
          - reference/inspecting.md
          - reference/restore.md
          - reference/kinds.md
          - reference/operators.md
          - reference/openshift.md
          - reference/whole-cluster.md
          - reference/clones.md
          - reference/revert.md
          - reference/undo.md
          - reference/rescue.md
          - reference/importing.md
          - reference/old-backups.md
          - reference/drills.md
      - reference/format.md
  - The project:
      - project/from-velero.md
      - project/plugins.md
      - project/architecture.md
      - project/benchmarks.md
      - project/tested.md
      - project/changelog.md
