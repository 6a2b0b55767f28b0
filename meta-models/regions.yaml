entity: regions
module: retail
key: [region_id]
attributes:
  - {name: region_id, type: character}
  - {name: name, type: character, required: true}
