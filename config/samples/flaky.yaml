# A Task whose first attempt fails, and whose second succeeds.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: flaky
spec:
  retries: 1
  container:
    image: busybox:1.37
    command:
    - sh
    - -c
    - |
      sleep 2
      if [ "$FLYTE_ATTEMPT_NUMBER" = 0 ]; then echo "connection reset" >&2; exit 1; fi
      echo done
    resources:
      limits: {cpu: 250m, memory: 64Mi}
