entity: orders
module: retail
description: One row for each order line.
key: [order_id]
parents:
  - entity: stores
    keys: {store_id: store_id}
    attributes: [name, region_name]   # region_name comes from the store's own parent
    as: store
  - entity: products
    keys: {sku: sku}
    attributes: [name, category]
    as: product
    orphans: impute                   # an unknown product does not hold up the sale
calendar:
  key: as_of_date
  attributes: [year, quarter, month, day_of_week, is_weekend]
attributes:
  - {name: order_id, type: integer}
  - {name: as_of_date, column: Order Date, type: date, required: true}
  - {name: store_id, type: integer, required: true}
  - {name: sku, type: character, required: true}
  - name: status
    type: character
    required: true
    transform: upper(status) as status
    filter: {not_a_test: status IS NULL OR status <> 'TEST'}
    values: [OPEN, SHIPPED, CLOSED]
  - {name: channel, type: character, impute: default, default: store}
  - name: quantity
    type: integer
    required: true
    validate: quantity > 0
    quality: {usual_quantity: quantity <= 20}
  - {name: unit_price, type: "decimal(10,2)", required: true}
  - {name: weight_kg, type: numeric, impute: mean}
  - {name: amount, type: "decimal(14,2)", derive: quantity * unit_price}
