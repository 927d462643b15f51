"""CVAT: `propagation` for a whole job, `tracker` and `interactor` for cvat-cli's agent, and `nuclio` for Nuclio."""
