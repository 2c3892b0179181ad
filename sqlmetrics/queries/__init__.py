"""One module per public query. These compose the layers below, and perform no I/O."""
