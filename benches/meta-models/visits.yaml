entity: visits
parents:
  - {entity: members, keys: {member_id: member_id}}
attributes:
  - {name: visit_id, type: integer}
  - {name: member_id, type: character}
