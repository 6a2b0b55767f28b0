entity: flights
parents:
  - {entity: airlines, as: airline, keys: {carrier: carrier}, attributes: [name]}
  - {entity: airports, as: origin, keys: {origin: faa}, attributes: [name, lat, lon, tzone]}
  - {entity: airports, as: dest, keys: {dest: faa}, attributes: [name, lat, lon, tzone], orphans: keep}
  - entity: planes
    as: plane
    keys: {tailnum: tailnum}
    attributes: [year, manufacturer, model, seats]
    orphans: keep
attributes:
  - {name: year, type: integer}
  - {name: month, type: integer}
  - {name: day, type: integer}
  - {name: dep_time, type: integer}
  - {name: sched_dep_time, type: integer}
  - {name: dep_delay, type: integer}
  - {name: arr_time, type: integer}
  - {name: sched_arr_time, type: integer}
  - {name: arr_delay, type: integer}
  - {name: carrier, type: character}
  - {name: flight, type: integer}
  - {name: tailnum, type: character, nulls: [NA]}
  - {name: origin, type: character}
  - {name: dest, type: character}
  - {name: air_time, type: integer}
  - {name: distance, type: integer}
  - {name: hour, type: integer}
  - {name: minute, type: integer}
  - {name: time_hour, type: timestamp}
