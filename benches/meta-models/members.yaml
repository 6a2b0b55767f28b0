entity: members
attributes:
  - {name: member_id, type: character}
  - {name: name, type: character}
  - {name: street, type: character}
  - {name: city, type: character}
