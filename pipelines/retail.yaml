# Steps run in dependency order, whatever their order here: orders wait for stores and products, and stores for regions.
pipeline: retail
vars:
  data: ../testdata
steps:
  - load: ../meta-models/orders.yaml
    from: ${data}/orders_*.csv

  - load: ../meta-models/regions.yaml
    from: ${data}/regions.csv
    fill: replace
  - load: ../meta-models/stores.yaml
    from: ${data}/stores.csv
  - load: ../meta-models/products.yaml
    from: ${data}/products.csv

  # Two systems feed one customer hub.
  - load: ../meta-models/customer.yaml
    source: crm
    from: ${data}/customers_crm.csv
  - load: ../meta-models/customer.yaml
    source: webshop
    from: ${data}/customers_webshop.csv
