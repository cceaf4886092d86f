/* Adds defmt's table to the default layout of a Linux program. The section is not loaded: only the
 * addresses of its symbols count, and zero is reserved. */
EXTERN(_defmt_acquire _defmt_release __defmt_default_timestamp __defmt_default_panic)
PROVIDE(_defmt_timestamp = __defmt_default_timestamp);
PROVIDE(_defmt_panic = __defmt_default_panic);
SECTIONS { .defmt 0 (INFO) : { . = 1; *(.defmt.*) } } INSERT AFTER .comment;
