// Reads a database the way Caffe2's db_throughput does: a virtual cursor that returns key and
// value as std::string, stdio for minidb, and the engines' defaults.
//
// Usage: baseline TYPE PATH WARMUP_SECONDS SECONDS. Prints items, bytes and seconds.
// It opens LevelDB directly, which writes: give it only databases made for the benchmark.

#include <leveldb/db.h>
#include <lmdb.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

static void require(bool condition, const std::string& what) {
  if (!condition) {
    std::fprintf(stderr, "baseline: %s\n", what.c_str());
    std::exit(1);
  }
}

struct Cursor {
  virtual ~Cursor() = default;
  virtual void SeekToFirst() = 0;
  virtual void Next() = 0;
  virtual bool Valid() = 0;
  virtual std::string key() = 0;
  virtual std::string value() = 0;
};

class LevelDbCursor : public Cursor {
 public:
  explicit LevelDbCursor(const char* path) {
    leveldb::DB* db;
    leveldb::Status status = leveldb::DB::Open(leveldb::Options(), path, &db);
    require(status.ok(), status.ToString());
    db_.reset(db);
    iterator_.reset(db->NewIterator(leveldb::ReadOptions()));
  }
  void SeekToFirst() override { iterator_->SeekToFirst(); }
  void Next() override { iterator_->Next(); }
  bool Valid() override { return iterator_->Valid(); }
  std::string key() override { return iterator_->key().ToString(); }
  std::string value() override { return iterator_->value().ToString(); }

 private:
  std::unique_ptr<leveldb::DB> db_;
  std::unique_ptr<leveldb::Iterator> iterator_;
};

class LmdbCursor : public Cursor {
 public:
  explicit LmdbCursor(const char* path) {
    MDB_env* env;
    MDB_txn* txn;
    MDB_dbi dbi;
    Check(mdb_env_create(&env));
    Check(mdb_env_open(env, path, MDB_RDONLY | MDB_NOTLS | MDB_NOLOCK, 0664));
    Check(mdb_txn_begin(env, nullptr, MDB_RDONLY, &txn));
    Check(mdb_dbi_open(txn, nullptr, 0, &dbi));
    Check(mdb_cursor_open(txn, dbi, &cursor_));
  }
  void SeekToFirst() override { Move(MDB_FIRST); }
  void Next() override { Move(MDB_NEXT); }
  bool Valid() override { return valid_; }
  std::string key() override { return Copy(key_); }
  std::string value() override { return Copy(value_); }

 private:
  static void Check(int code) {
    if (code) require(false, mdb_strerror(code));
  }
  static std::string Copy(MDB_val field) {
    return std::string(static_cast<char*>(field.mv_data), field.mv_size);
  }
  void Move(MDB_cursor_op operation) {
    int code = mdb_cursor_get(cursor_, &key_, &value_, operation);
    valid_ = code != MDB_NOTFOUND;
    if (valid_) Check(code);
  }

  MDB_cursor* cursor_;
  MDB_val key_, value_;
  bool valid_ = false;
};

class MiniDbCursor : public Cursor {
 public:
  explicit MiniDbCursor(const char* path) : file_(std::fopen(path, "rb")) {
    require(file_, "cannot open the minidb");
  }
  void SeekToFirst() override {
    std::fseek(file_, 0, SEEK_SET);
    Next();
  }
  void Next() override {
    valid_ = std::fread(&key_size_, sizeof key_size_, 1, file_) == 1;
    if (!valid_) return;
    Read(&value_size_, sizeof value_size_);
    if (key_.size() < key_size_) key_.resize(key_size_);
    if (value_.size() < value_size_) value_.resize(value_size_);
    Read(key_.data(), key_size_);
    Read(value_.data(), value_size_);
  }
  bool Valid() override { return valid_; }
  std::string key() override { return std::string(key_.data(), key_size_); }
  std::string value() override { return std::string(value_.data(), value_size_); }

 private:
  void Read(void* into, size_t size) {
    if (std::fread(into, 1, size, file_) != size) require(false, "the minidb is truncated");
  }

  std::FILE* file_;
  uint32_t key_size_ = 0, value_size_ = 0;
  std::vector<char> key_, value_;
  bool valid_ = false;
};

struct Totals {
  uint64_t items = 0, bytes = 0;
  double seconds = 0;
};

// noipa keeps the calls virtual, as they are across Caffe2's library boundary.
__attribute__((noipa)) static Totals ReadFor(Cursor* cursor, double seconds) {
  using Clock = std::chrono::steady_clock;
  Totals totals;
  cursor->SeekToFirst();
  require(cursor->Valid(), "no records");
  const Clock::time_point start = Clock::now();
  while (totals.seconds < seconds) {
    for (int i = 0; i < 1000; ++i, ++totals.items) {
      std::string key = cursor->key();
      std::string value = cursor->value();
      totals.bytes += key.size() + value.size();
      cursor->Next();
      if (!cursor->Valid()) cursor->SeekToFirst();
    }
    totals.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return totals;
}

int main(int argc, char** argv) {
  require(argc == 5, "usage: baseline TYPE PATH WARMUP_SECONDS SECONDS");
  const std::string type = argv[1];
  std::unique_ptr<Cursor> cursor;
  if (type == "leveldb") cursor = std::make_unique<LevelDbCursor>(argv[2]);
  if (type == "lmdb") cursor = std::make_unique<LmdbCursor>(argv[2]);
  if (type == "minidb") cursor = std::make_unique<MiniDbCursor>(argv[2]);
  require(cursor != nullptr, "unknown type " + type);
  ReadFor(cursor.get(), std::atof(argv[3]));
  const Totals totals = ReadFor(cursor.get(), std::atof(argv[4]));
  std::printf("%lu %lu %.9f\n", totals.items, totals.bytes, totals.seconds);
}
