site_name: jaxcache
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Using it:
      - settings.md
      - explaining.md
      - jaxpr-key.md
      - skipping.md
      - libraries.md
      - sweeps.md
      - migrating.md
  - Many machines:
      - ci.md
      - sharing.md
      - precompile.md
  - Sending functions elsewhere:
      - saving.md
      - jaxprs.md
      - native.md
  - Reference:
      - api.md
      - cli.md
      - store.md
      - platforms.md
      - benchmarks.md
      - architecture.md
