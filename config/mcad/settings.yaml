# MCAD's choices, where Moorage's defaults differ: moorage run --config settings.yaml
metricsSecure: false
admission:
  demand: declared
  holdFor: 0s
  idleTimeout: 0s
  order: priority
  startTimeout: 0s
appWrapper:
  backOff: false
  defaultMinAvailable: one
  pullTimeout: 0s
  warmupGracePeriod: 0s
