format: 1
recipes: [small.yaml]
vary: {model.layers: [gcn, mlp]}
