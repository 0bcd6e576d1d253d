# @package size
encoder_layers: 3
decoder_layers: 3
