"""The versioned input features of the network."""
