/* The binary interface of a TensorFlow filesystem plugin. TensorFlow's own header is C++ and needs
 * TensorFlow installed, so the layout is restated here. tests/test_shim.py compares the two. */
#ifndef PYFS_TF_FILESYSTEM_H
#define PYFS_TF_FILESYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PYFS_EXPORT __attribute__((visibility("default")))

enum { PYFS_TABLE_ABI = 0, PYFS_TABLE_API = 0 };

enum {
  PYFS_OK = 0,
  PYFS_CANCELLED = 1,
  PYFS_INVALID_ARGUMENT = 3,
  PYFS_DEADLINE_EXCEEDED = 4,
  PYFS_RESOURCE_EXHAUSTED = 8,
  PYFS_FAILED_PRECONDITION = 9,
  PYFS_ABORTED = 10,
  PYFS_OUT_OF_RANGE = 11,
  PYFS_INTERNAL = 13
};

typedef struct tf_status tf_status;

/* A filesystem, a file and a memory region each reach the plugin as one pointer-sized slot. */
typedef struct {
  void *state;
} tf_object;

typedef struct {
  int64_t length;
  int64_t mtime_nsec;
  bool is_directory;
} tf_statistics;

typedef struct {
  void (*cleanup)(tf_object *);
  int64_t (*read)(const tf_object *, uint64_t, size_t, char *, tf_status *);
} tf_reader_ops;

typedef struct {
  void (*cleanup)(tf_object *);
  void (*append)(const tf_object *, const char *, size_t, tf_status *);
  int64_t (*tell)(const tf_object *, tf_status *);
  void (*flush)(const tf_object *, tf_status *);
  void (*sync)(const tf_object *, tf_status *);
  void (*close)(const tf_object *, tf_status *);
} tf_writer_ops;

typedef struct {
  void (*cleanup)(tf_object *);
  const void *(*data)(const tf_object *);
  uint64_t (*length)(const tf_object *);
} tf_region_ops;

typedef void tf_open_op(const tf_object *, const char *, tf_object *, tf_status *);
typedef void tf_path_op(const tf_object *, const char *, tf_status *);
typedef void tf_two_path_op(const tf_object *, const char *, const char *, tf_status *);
typedef int tf_list_op(const tf_object *, const char *, char ***, tf_status *);

/* Only the first 22 slots. Later ones moved between releases under the same ABI number. */
typedef struct {
  void (*init)(tf_object *, tf_status *);
  void (*cleanup)(tf_object *);
  tf_open_op *new_random_access_file;
  tf_open_op *new_writable_file;
  tf_open_op *new_appendable_file;
  tf_open_op *new_read_only_memory_region_from_file;
  tf_path_op *create_dir;
  tf_path_op *recursively_create_dir;
  tf_path_op *delete_file;
  tf_path_op *delete_dir;
  void (*delete_recursively)(const tf_object *, const char *, uint64_t *, uint64_t *, tf_status *);
  tf_two_path_op *rename_file;
  tf_two_path_op *copy_file;
  tf_path_op *path_exists;
  bool (*paths_exist)(const tf_object *, char **, int, tf_status **);
  void (*stat)(const tf_object *, const char *, tf_statistics *, tf_status *);
  bool (*is_directory)(const tf_object *, const char *, tf_status *);
  int64_t (*get_file_size)(const tf_object *, const char *, tf_status *);
  char *(*translate_name)(const tf_object *, const char *);
  tf_list_op *get_children;
  tf_list_op *get_matching_paths;
  void (*flush_caches)(const tf_object *);
} tf_filesystem_ops;

typedef struct {
  int abi;
  int api;
  size_t size;
  void *ops;
} tf_table;

typedef struct {
  char *scheme;
  tf_table filesystem;
  tf_table reader;
  tf_table writer;
  tf_table region;
} tf_scheme;

typedef struct {
  size_t num_schemes;
  tf_scheme *schemes;
  void *(*allocate)(size_t);
  void (*release)(void *);
} tf_plugin_info;

#endif
