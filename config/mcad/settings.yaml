# MCAD's choices, where Moorage's defaults differ: moorage run --config settings.yaml
admission:
  demand: declared
  holdFor: 0s
appWrapper:
  warmupGracePeriod: 0s
