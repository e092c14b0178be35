# Four ranks on two workers. It needs the MPI operator, whose example image this is.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: mpi-pi
spec:
  container:
    image: mpioperator/mpi-pi:openmpi
    command: [mpirun, -n, "4", /home/mpiuser/pi]
    securityContext: {runAsUser: 1000}
    resources:
      limits: {cpu: 1, memory: 1Gi}
  mpi:
    slots: 2
    sshAuthMountPath: /home/mpiuser/.ssh
    workers:
      replicas: 2
      command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
      resources:
        limits: {cpu: 2, memory: 1Gi}
