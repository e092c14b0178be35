# A sweep of 8 combinations, in which every third index fails once and is retried.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: sweep
spec:
  retries: 1
  array:
    parallelism: 2
    grid:
      lr: ["0.1", "0.03", "0.01", "0.003"]
      seed: ["1", "2"]
  container:
    image: busybox:1.37
    command:
    - sh
    - -c
    - |
      if [ $((FLYTE_K8S_ARRAY_INDEX % 3)) = 1 ] && [ "$FLYTE_ATTEMPT_NUMBER" = 0 ]; then exit 1; fi
      echo "index $FLYTE_K8S_ARRAY_INDEX is done, with lr=$PARAM_LR and seed=$PARAM_SEED"
    resources:
      limits: {cpu: 50m, memory: 64Mi}
