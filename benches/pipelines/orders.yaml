pipeline: orders
vars:
  model: ../meta-models/orders.yaml
steps:
  - load: ../meta-models/customers.yaml
    from: ${data}/customers.csv
  - load: ${model}
    from: ${data}/orders.csv
