"""What only a replacement for MCAD needs: its running jobs, hand-off, metrics and ClusterInfo."""
