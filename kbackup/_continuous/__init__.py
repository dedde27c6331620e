"""Following a cluster's changes into the log of a continuous backup.

starting    a first base and its commit, or resuming a stored log
session     the threads, and flushing and closing
watches     which types are watched, and when a new base is taken
stream      one watch, kept going across dropped connections
confirming  whether silent watches have missed nothing
events      what each event means for the backup
continuity  whether the cluster and its history are still the same (cluster_identity, witness)
"""
