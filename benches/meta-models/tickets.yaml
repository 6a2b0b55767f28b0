entity: tickets
key: [ticket_id]
attributes:
  - {name: ticket_id, type: character}
  - {name: gate, type: integer}
