package broker

// StartWithDisk is Start with a function that wraps the disk for the reads after startup.
var StartWithDisk = start
