// The HTTP listener.
