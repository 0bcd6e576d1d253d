# @package size
encoder_layers: 12
decoder_layers: 1
