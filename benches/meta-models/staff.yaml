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
  - {name: employer, type: reference, entity: company}
  - name: contacts
    type: collection
    key: [kind]
    attributes:
      - {name: kind, type: character}
      - {name: number, type: character}
hub:
  id: id
  sources:
    crm: {}
    billing: {}
  rankings:
    first_name: [crm, billing]
    last_name: [crm, billing]
  steps:
    - {name: adult, rule: "birth_date < DATE '2010-01-01'"}
  match:
    - name: email
      all:
        - exact: email
    - name: born
      all:
        - exact: birth_date
        - {fuzzy: first_name, method: jaro_winkler, at_least: 0.88}
        - {fuzzy: last_name, method: jaro_winkler, at_least: 0.88}
    - name: address
      all:
        - exact: postcode
        - {fuzzy: last_name, method: jaro_winkler, at_least: 0.88}
        - {fuzzy: street, method: jaro_winkler, at_least: 0.92}
