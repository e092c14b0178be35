# A job of a team with no guarantee. On a cluster with 4 GPUs it borrows those of vision.yaml.
apiVersion: workload.codeflare.dev/v1beta1
kind: AppWrapper
metadata:
  name: borrower
  namespace: speech
spec:
  schedulingSpec:
    requeuing: {pauseTimeInSeconds: 0}
  resources:
    GenericItems:
    - generictemplate:
        apiVersion: batch/v1
        kind: Job
        metadata:
          name: borrower
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 1
              containers:
              - name: work
                image: busybox:1.37
                command: [sh, -c, 'echo "$HOSTNAME is working"; sleep 8; echo done']
                resources:
                  limits: {nvidia.com/gpu: 2}
