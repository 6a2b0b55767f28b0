# `append` would skip files with the same bytes, and `replace` loads them all.
pipeline: orders-copies
steps:
  - load: ../meta-models/customers.yaml
    from: ${data}/customers.csv
  - load: ../meta-models/orders.yaml
    from: ${copies}
    fill: replace
