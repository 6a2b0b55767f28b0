entity: stores
module: retail
key: [store_id]
parents:
  - entity: regions
    keys: {region_id: region_id}
    as: region
attributes:
  - {name: store_id, type: integer}
  - {name: name, type: character, required: true}
  - {name: postcode, type: character, pattern: '\d{5}'}   # text, so 06503 keeps its zero
  - {name: region_id, type: character, transform: upper(region_id)}
  - {name: opened_on, type: date}
