# @package size
encoder_layers: 6
decoder_layers: 6
