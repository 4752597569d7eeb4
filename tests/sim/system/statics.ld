/* Gathers the proxy's static variables, so that process.c can give each instance its own. */
SECTIONS {
	.proxy_statics : ALIGN(64) {
		proxy_statics = .;
		*libcore.a:*(.data .bss)
		*libproxy.a:*(.data .bss)
		*mutant.o(.data .bss)
		. = ALIGN(64);
		proxy_statics_end = .;
	}
}
/* Before .data, a hardened link would make them read-only. */
INSERT AFTER .data;
