width: 64
ffn_width: 256
heads: 4
encoder_layers: 2
decoder_layers: 3
