width: 512
ffn_width: 2048
heads: 8
encoder_layers: 6
decoder_layers: 6
