width: 512
ffn_width: 1024
heads: 4
encoder_layers: 6
decoder_layers: 6
