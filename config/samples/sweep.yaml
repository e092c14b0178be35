# An array of 8, in which every third index fails once and is retried.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: sweep
spec:
  retries: 1
  array: {size: 8, parallelism: 2}
  container:
    image: busybox:1.37
    command:
    - sh
    - -c
    - |
      if [ $((FLYTE_K8S_ARRAY_INDEX % 3)) = 1 ] && [ "$FLYTE_ATTEMPT_NUMBER" = 0 ]; then exit 1; fi
      echo "index $FLYTE_K8S_ARRAY_INDEX is done"
    resources:
      limits: {cpu: 50m, memory: 64Mi}
