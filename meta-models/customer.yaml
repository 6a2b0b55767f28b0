entity: customer
module: retail
description: One golden record for each business customer, from the CRM and the web shop.
attributes:
  - {name: id, type: character}
  - {name: name, type: character, required: true}
  - {name: email, type: character, transform: lower(email)}
  - {name: phone, type: character}
  - {name: postcode, type: character}
  - {name: customer_since, type: date}
hub:
  id: id
  sources:
    crm: {}
    webshop:
      attributes:
        id: {column: account}
        name: {column: company}
        customer_since: {column: signed_up, format: M/d/yyyy}
  match:
    - name: email
      all: [{exact: email}]
    - name: name_and_postcode
      all:
        - exact: postcode
        - {fuzzy: name, method: jaro_winkler, at_least: 0.9}
  rankings:
    name: [crm, webshop]
    phone: [webshop, crm]
