entity: person
attributes:
  - {name: id, type: character}
  - {name: first_name, type: character}
  - {name: last_name, type: character, required: true}
  - {name: birth_date, type: date}
  - {name: email, type: character}
  - {name: phone, type: character}
  - {name: street, type: character}
  - {name: postcode, type: character}
hub:
  id: id
  sources:
    crm: {}
    billing: {multiple_links: true}
  resolve: {}
