entity: airlines
key: [carrier]
attributes:
  - {name: carrier, type: character}
  - {name: name, type: character}
