entity: airports
key: [faa]
attributes:
  - {name: faa, type: character}
  - {name: name, type: character}
  - {name: lat, type: numeric}
  - {name: lon, type: numeric}
  - {name: alt, type: integer}
  - {name: tz, type: integer}
  - {name: dst, type: character}
  - {name: tzone, type: character, nulls: [NA]}
