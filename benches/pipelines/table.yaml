pipeline: table
steps:
  - load: ${data}/model.json
    from: ${data}/input
