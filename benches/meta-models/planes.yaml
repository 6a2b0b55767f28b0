entity: planes
key: [tailnum]
attributes:
  - {name: tailnum, type: character}
  - {name: year, type: integer}
  - {name: type, type: character}
  - {name: manufacturer, type: character}
  - {name: model, type: character}
  - {name: engines, type: integer}
  - {name: seats, type: integer}
  - {name: speed, type: integer}
  - {name: engine, type: character}
