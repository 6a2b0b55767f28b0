# Run retail.yaml first. This copies the closed orders of one region's stores, with the products that they name, from
# the lake to a folder of Parquet tables.
pipeline: subset
vars:
  region: N
steps:
  - copy: one_region
    from: lake
    to: ../subset
    start: {table: regions, where: "region_id = '${region}'"}
    reduce: {orders: "status = 'CLOSED'"}
    fill: replace
    modify:
      stores.postcode: {mask: partial}
    keep: [regions.*, products.*, orders.*, stores.name, stores.region_*]
