entity: company
attributes:
  - {name: id, type: character}
  - {name: name, type: character}
hub:
  id: id
  sources:
    erp: {}
  default_source: erp
