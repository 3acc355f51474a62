"""Images → vectors or maps: the multi-channel encoder and its descriptor sampling."""
