entity: products
module: retail
description: A spreadsheet's export, with a title, semicolons and decimal commas.
key: [sku]
input: {decimal: ","}
attributes:
  - {name: sku, type: character, length: 8}
  - {name: name, column: Product, type: character, required: true}
  - {name: category, type: character, impute: default, default: Unsorted}
  - {name: list_price, type: "decimal(10,2)", validate: list_price > 0}
